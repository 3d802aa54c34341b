"""Brings a database of any earlier release up to the present schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from bnode.service.database.connection import Database
from bnode.service.settings import StartupError


def upgrade(database: Database) -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.writing() as session:
        config.attributes["connection"] = connection = session.connection()
        revision = MigrationContext.configure(connection).get_current_revision()
        if revision is not None and revision not in known:
            raise StartupError(
                f"The database is at revision {revision}, which a newer bnode wrote: upgrade "
                "bnode, or choose another home and database."
            )
        command.upgrade(config, "head")
