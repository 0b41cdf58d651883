"""Counting how often something is done."""


def count_calls(monkeypatch, owner, name):
    """Return a list that grows by one with each call of `owner.name`."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or original(*arguments))
    return calls
