"""What the store raises, under names that do not tie its users to SQLAlchemy."""

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from ..core.errors import UserError

DatabaseError = DBAPIError
"""The database refused or could not be reached. `orig` is the driver's own error, which quotes no captured text."""


class NotFoundError(UserError):
    """An id that names nothing."""


def is_store_trouble(error: BaseException) -> bool:
    """Whether the same work may succeed later. A row that the database refuses will be refused again."""
    return isinstance(error, DBAPIError) and not isinstance(error, DataError | IntegrityError)
