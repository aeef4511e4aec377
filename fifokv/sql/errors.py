"""The error of a query. Trouble with the store itself is raised as the store raises it."""

from fifokv.errors import Error


class QueryError(Error):
    """The query is wrong, or asks for more than reading."""
