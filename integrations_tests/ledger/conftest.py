import pytest
from sqlalchemy import MetaData, create_engine, text


@pytest.fixture
def engine(location):
    """The ledger's database, reached behind its back."""
    is_postgres = "://" in location
    url = location.replace("://", "+psycopg://") if is_postgres else f"sqlite:///{location}/ledger.sqlite3"
    engine = create_engine(url)
    yield engine
    engine.dispose()


@pytest.fixture
def sql(engine):
    def run(statement, **parameters):
        with engine.begin() as connection:
            result = connection.execute(text(statement), parameters)
            return result.all() if result.returns_rows else None

    return run


@pytest.fixture
def dump(engine):
    def every_row():
        found = MetaData()
        found.reflect(engine)
        with engine.connect() as connection:
            return {name: set(connection.execute(table.select())) for name, table in found.tables.items()}

    return every_row
