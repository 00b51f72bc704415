"""The example plug-ins in verifiers/."""

import json
import runpy
import socket
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "verifiers"
sql_score = runpy.run_path(str(EXAMPLES / "sql_result.py"))["score"]
json_score = runpy.run_path(str(EXAMPLES / "json_schema.py"))["score"]

PETS = "CREATE TABLE pet (name, age); INSERT INTO pet VALUES ('Ada', 3), ('Bo', 9), ('Cy', 3);"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
NONE_OLD = "SELECT name FROM pet WHERE age > 99"
AGE = {"type": "object", "properties": {"age": {"type": "number", "minimum": 0}}, "required": ["age"]}


@pytest.mark.parametrize(
    ("completion", "reference", "expected"),
    [
        ("select age from pet order by age desc;", "SELECT age FROM pet", 1),
        ("Try:\n```sql\nSELECT 1\n```\nNo:\n```sql\nSELECT max(age) FROM pet\n```", "SELECT 9", 1),
        ([{"role": "assistant", "content": "<think>hm</think>SELECT 0.1 + 0.2"}], "SELECT 0.3", 1),
        ("SELECT age FROM pet", "SELECT * FROM (SELECT age FROM pet ORDER BY age)", 1),
        ("SELECT age FROM pet", "SELECT age FROM pet ORDER BY age", 0),
        ("SELECT DISTINCT age FROM pet", "SELECT age FROM pet", 0),
        ("SELECT 1; SELECT 9", "SELECT 9", 0),
        ("SELECT '\0'", "SELECT 9", 0),
        ("", NONE_OLD, 0),
        ("DELETE FROM pet RETURNING age", "SELECT age FROM pet", 0),
        (ENDLESS + "SELECT count(*) FROM n", "SELECT 9", 0),
        (ENDLESS + "SELECT i FROM n", "SELECT 1", 0),
        ("SELECT length(randomblob(1000000))", "SELECT 1000000", 0),
        ("SELECT 1", None, None),
    ],
)
def test_sql(completion, reference, expected):
    assert sql_score([completion], schema=[PETS], query=[reference], prompts=["?"]) == [expected]


@pytest.mark.parametrize("statement", ["ATTACH '{}' AS other", "VACUUM INTO '{}'"])
def test_sql_writes_no_files(tmp_path, statement):
    assert sql_score([statement.format(tmp_path / "made.db")], schema=[PETS], query=[NONE_OLD]) == [0]
    assert not list(tmp_path.iterdir())


def test_sql_reports_a_broken_reference():
    with pytest.raises(ValueError, match="no such table"):
        sql_score(["SELECT 1"], schema=[PETS], query=["SELECT * FROM cat"])


@pytest.mark.parametrize("schema", [AGE, json.dumps(AGE)])
@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ('{"age": 3}', 1),
        ([{"role": "assistant", "content": 'Here:\n```json\n{"age": 3.5, "note": "```"}\n```'}], 1),
        ('{"age": -1}', 0),
        ('{"age": NaN}', 0),
        ('{"age": 1e999}', 0),
        ('{"age": -1, "age": 1}', 0),
        ('{"age": 3} or {"age": 4}', 0),
        pytest.param("[" * 100_000, 0, id="deep"),
        ("", 0),
    ],
)
def test_json(schema, completion, expected):
    assert json_score([completion], schema=[schema], trainer_state=None) == [expected]


def test_json_follows_local_references_and_skips_rows_without_a_schema():
    schema = {"$defs": {"age": AGE}, "$ref": "#/$defs/age"}
    assert json_score(['{"age": 1}', "{}", "{}"], schema=[schema, schema, None]) == [1, 0, None]


def test_json_reports_a_broken_schema():
    with pytest.raises(ValueError, match="not a JSON Schema"):
        json_score(["1"], schema=[{"type": "whole"}])


def test_json_fetches_no_remote_reference():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        with pytest.raises(ValueError, match="outside itself"):
            json_score(["1"], schema=[{"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"}])
        with pytest.raises(BlockingIOError):
            listener.accept()
