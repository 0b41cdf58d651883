"""The seal, as functions of bytes and headers. docs/formats.md specifies it.

`record` encrypts one record for its location, `checkpoints` opens a checkpoint's rows, and `gate`
says whether what was opened may be believed. Workers and commands both go through those.
"""
