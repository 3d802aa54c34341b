"""Jobs, events, shards, their store and metric chunks."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sql.Column("number", sql.Integer, primary_key=True),
        sql.Column("id", sql.String, nullable=False, unique=True),
        sql.Column("name", sql.String, nullable=False),
        sql.Column("state", sql.String, nullable=False, index=True),
        sql.Column("spec", sql.JSON, nullable=False),
        sql.Column("idempotency_key", sql.String, unique=True),
        sql.Column("request_sha256", sql.String, nullable=False),
        sql.Column("step", sql.Integer, nullable=False),
        sql.Column("total_steps", sql.Integer, nullable=False),
        sql.Column("draws", sql.Integer, nullable=False),
        sql.Column("stored_bytes", sql.BigInteger, nullable=False),
        sql.Column("error", sql.String),
        sql.Column("warnings", sql.JSON, nullable=False),
        sql.Column("divergences", sql.JSON, nullable=False),
        sql.Column("priority", sql.Integer, nullable=False),
        sql.Column("device_request", sql.String, nullable=False),
        sql.Column("estimate_bytes", sql.BigInteger, nullable=False),
        sql.Column("share_bytes", sql.BigInteger, nullable=False),
        sql.Column("shares_gpu", sql.Boolean, nullable=False),
        sql.Column("held_bytes", sql.BigInteger, nullable=False),
        sql.Column("waiting_for", sql.String),
        sql.Column("attempt", sql.Integer, nullable=False),
        sql.Column("crashes", sql.Integer, nullable=False),
        sql.Column("checkpoint", sql.JSON),
        sql.Column("heartbeat_at", sql.Double, nullable=False),
        sql.Column("pool", sql.String),
        sql.Column("device", sql.String),
        sql.Column("worker_host", sql.String),
        sql.Column("worker_pid", sql.Integer),
        sql.Column("engine", sql.String),
        sql.Column("engine_reason", sql.String),
        sql.Column("manifest", sql.JSON),
        sql.Column("environment", sql.JSON),
        sql.Column("evaluation", sql.JSON),
        sql.Column("submitted_at", sql.Double, nullable=False),
        sql.Column("queued_at", sql.Double, nullable=False),
        sql.Column("started_at", sql.Double),
        sql.Column("cancel_requested_at", sql.Double),
        sql.Column("finished_at", sql.Double),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "events",
        sql.Column("id", sql.Integer, primary_key=True),
        sql.Column("job_id", sql.String, _job_key(), nullable=False, index=True),
        sql.Column("kind", sql.String, nullable=False),
        sql.Column("data", sql.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "shards",
        sql.Column("job_id", sql.String, _job_key(), primary_key=True),
        sql.Column("first_draw", sql.Integer, primary_key=True),
        sql.Column("steps", sql.JSON, nullable=False),
        sql.Column("size_bytes", sql.BigInteger, nullable=False),
        sql.Column("sha256", sql.String, nullable=False),
        sql.Column("attempt", sql.Integer, nullable=False),
        sql.Column("checksums", sql.String, nullable=False),
    )
    op.create_table(
        "store",
        sql.Column("owner", sql.String, primary_key=True),
        sql.Column("url", sql.String, nullable=False),
    )
    op.create_table(
        "metric_chunks",
        sql.Column("job_id", sql.String, _job_key(), primary_key=True),
        sql.Column("chain", sql.Integer, primary_key=True),
        sql.Column("name", sql.String, primary_key=True),
        sql.Column("first_step", sql.Integer, primary_key=True),
        sql.Column("data", sql.LargeBinary, nullable=False),
    )


def _job_key() -> sql.ForeignKey:
    return sql.ForeignKey("jobs.id", ondelete="CASCADE")
