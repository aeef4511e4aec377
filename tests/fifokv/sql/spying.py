import fifokv


def values_read(monkeypatch):
    """A list that gets the key of each value that is read from now on."""
    keys, get_many = [], fifokv.Table.get_many

    def spy(table, wanted):
        keys.extend(wanted := list(wanted))
        return get_many(table, wanted)

    monkeypatch.setattr(fifokv.Table, "get_many", spy)
    monkeypatch.delattr(fifokv.Table, "scan")
    return keys
