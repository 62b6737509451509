# Reads "score|spam|ham LENGTH\n" and then a message, and answers each with a line.
use strict;
use warnings;
use Mail::SpamAssassin;
use Mail::SpamAssassin::PerMsgStatus;

my ($directory) = @ARGV;

# The stock rules are read for their stop words and ignored headers, but never run.
# The empty site directory keeps every other plugin out.
my $assassin = Mail::SpamAssassin->new({
    site_rules_filename => $directory,
    userstate_dir       => $directory,
    dont_copy_prefs     => 1,
    local_tests_only    => 1,
    pre_config_text     => "loadplugin Mail::SpamAssassin::Plugin::Bayes\n",
    post_config_text    => <<"END",
dns_available no
bayes_path $directory/bayes
bayes_min_spam_num 1
bayes_min_ham_num 1
bayes_auto_learn 0
bayes_auto_expire 0
END
});
$assassin->init(0);
my $bayes = $assassin->call_plugins('learner_get_implementation') or die "the Bayes plugin did not load\n";

binmode STDIN;
$| = 1;
print "ready\n";
while (my $line = <STDIN>) {
    my ($request, $length) = split ' ', $line;
    read(STDIN, my $raw, $length) == $length or die "the message was cut short\n";
    my $message = $assassin->parse($raw);
    if ($request eq 'score') {
        my $status = Mail::SpamAssassin::PerMsgStatus->new($assassin, $message);
        $message->extract_message_metadata($status);
        printf "%.17g\n", $bayes->scan($status, $message) // 0.5;
        $status->finish();
    } else {
        defined $bayes->learn_message({isspam => $request eq 'spam', msg => $message}) or die "cannot learn\n";
        print "learned\n";
    }
    $message->finish();
    $assassin->finish_learner();  # closes the database: left open, it scores from stale counts
}
