"""The daemon: a supervisor, mail workers, and one worker that watches maildirs and retrains."""
