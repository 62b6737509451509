"""The IMAP front end: files new spam in any IMAP account, and reports moves there as feedback."""
