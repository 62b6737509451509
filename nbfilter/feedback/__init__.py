"""Turns a user's actions on their mail into training, for any kind of mailbox.

A front end records messages as `state.TrackedMessage`, implements the protocols in `interfaces`, and calls
the steps of `processor.FeedbackProcessor`. Every decision is a pure function in `policy`, `move_detection`,
`bursts`, `inference` or `training_plan`.
"""
