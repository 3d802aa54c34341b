"""The dashboard's sign-in links and sessions."""

import sqlalchemy as sql
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "passes",
        sql.Column("digest", sql.String, primary_key=True),
        sql.Column("holder", sql.String, nullable=False),
        sql.Column("expires_at", sql.Double, nullable=False),
    )
