"""A private Dovecot 2.4 in a Debian 13 chroot, which `make test-dovecot-2.4` builds."""

from pathlib import Path

from tests.servers.dovecot import COMMON_CONFIG, Dovecot

_CONFIG = """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/dovecot.log
protocols = imap lmtp
listen = 127.0.0.1
ssl = no
auth_allow_cleartext = yes
hostname = mx.example.test
postmaster_address = postmaster@example.test
auth_username_format = %{{user | username | lower}}
mail_driver = maildir
mail_path = ~/Maildir
mail_fsync = never
passdb static {{
  password = {password}
}}
userdb static {{
  fields {{
    uid = {uid}
    gid = {uid}
    home = {root}/home/%{{user}}
  }}
}}
"""


class ChrootDovecot(Dovecot):
    """Like Dovecot, with `root` inside the directory `chroot`."""

    version = "2.4"
    config_template = _CONFIG + COMMON_CONFIG

    def __init__(self, chroot, root, **options):
        super().__init__(root, **options)
        self._command_prefix = ["chroot", chroot]
        self._configured_root = Path("/", root.relative_to(chroot))
