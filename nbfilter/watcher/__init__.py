"""The maildir front end: detects new and moved files, tags new mail and reports moves as feedback."""
