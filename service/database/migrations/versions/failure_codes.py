"""The kind of a job's failure, which for earlier jobs only the words of its error tell."""

import sqlalchemy as sql
from alembic import op

revision = "0005"
down_revision = "0004"

WORDS = {"memory": "%ran out of % memory%", "solve": "%The ODE solve%", "diverged": "%diverged at%"}


def upgrade() -> None:
    op.add_column("jobs", sql.Column("failure", sql.String))
    jobs = sql.table("jobs", sql.column("error"), sql.column("failure"))
    for failure, words in WORDS.items():
        op.execute(jobs.update().where(jobs.c.error.like(words)).values(failure=failure))
