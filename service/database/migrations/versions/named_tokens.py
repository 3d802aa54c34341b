"""Named tokens."""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "tokens",
        sql.Column("name", sql.String, primary_key=True),
        sql.Column("sha256", sql.String, nullable=False, unique=True),
        sql.Column("read_only", sql.Boolean, nullable=False),
        sql.Column("created_at", sql.Double, nullable=False),
    )
