"""Failures that a user can mend. Their text names the cause and the fix, and is shown without a traceback."""


class Failure(Exception):
    """The job cannot go on."""

    exit_status = 1


class UsageError(Failure):
    """The command line or the job file is wrong."""

    exit_status = 2
