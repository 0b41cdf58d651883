"""The sealed protocol, as functions of bytes and headers. docs/sealed-format.md specifies it.

Wrappers and commands both judge a row by these, so that they give one answer.
"""
