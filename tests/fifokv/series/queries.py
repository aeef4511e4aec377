import fifokv.sql

T = 1_767_225_600_000


def query(store, text, parameters=()):
    with fifokv.sql.connect(store) as db:
        return db.execute(text, parameters).fetchall()
