"""The ids of deleted jobs."""

import sqlalchemy as sql
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table("deleted_jobs", sql.Column("id", sql.String, primary_key=True))
