"""Schemas for the JSON content of named items, and their secret fields."""

import json
import traceback
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, NamedTuple, NewType, NotRequired, TypeVar

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    JsonValue,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    WithJsonSchema,
    create_model,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType, TypedDict

import asyncret
from tests.support import cli

pytestmark = pytest.mark.anyio
SECRET = "hunter2"
Value = TypeVar("Value")
MarkedText = Annotated[str, Field(json_schema_extra={"secret": True})]
Tree = TypeAliasType("Tree", "list[Tree] | SecretStr")


class Login(BaseModel):
    port: int = 0
    token: SecretStr | None = SecretStr("default")
    fallback: "Login | None" = None


class Public(BaseModel):
    kind: Literal["public"]
    value: str


class Private(BaseModel):
    kind: Literal["private"]
    value: SecretStr


class Anonymous(BaseModel):
    port: int = 0


@dataclass
class Box(Generic[Value]):
    item: Value


class Options(TypedDict):
    token: NotRequired[SecretStr]


class Pair(NamedTuple):
    user: str
    token: SecretStr


class Pin(Secret[str]):
    pass


class CamelOptions(TypedDict):
    __pydantic_config__ = ConfigDict(alias_generator=to_camel)
    api_key: MarkedText


class Environment(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, MarkedText]
    port: int = 0


class Credentials(BaseModel):
    model_config = ConfigDict(json_schema_extra={"secret": True})
    token: str


def reject_value(value):
    raise ValueError(f"{value} is bad")


def raise_key_error(value):
    raise KeyError(value)


def build_model(annotation, **field_options):
    return create_model("Model", count=(int, 0), value=(annotation, Field(None, **field_options)))


async def put_json(data, document, schema, **options):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return await data.put("x", body, owner="o", schema=schema, **options)


@pytest.mark.parametrize(
    ("schema", "members"),
    [
        (build_model(SecretStr), {"value": SECRET}),
        (build_model(SecretBytes), {"value": SECRET}),
        (build_model(Secret[int]), {"value": 1234}),
        (build_model(Pin), {"value": SECRET}),
        (build_model(str | SecretStr), {"value": SECRET}),
        (build_model(list[Login]), {"value": [{}, {"fallback": {"token": SECRET}}]}),
        (build_model(dict[str, Login]), {"value": {SECRET: {"token": SECRET}}}),
        (build_model(tuple[int, SecretStr]), {"value": [1, SECRET]}),
        (build_model(Anonymous | Login), {"value": {"port": 1, "token": SECRET}}),
        (build_model(Public | Private), {"value": {"kind": "private", "value": SECRET}}),
        (build_model(Box[SecretStr]), {"value": {"item": SECRET}}),
        (build_model(Options), {"value": {"token": SECRET}}),
        (build_model(Pair), {"value": ["me", SECRET]}),
        (build_model(Tree), {"value": [[SECRET]]}),
        (build_model(NewType("Token", SecretStr)), {"value": SECRET}),
        (build_model(RootModel[set[SecretStr]]), {"value": [SECRET]}),
        (build_model(Json[Login]), {"value": json.dumps({"token": SECRET})}),
        (build_model(SecretStr, alias="apiKey"), {"apiKey": SECRET}),
        (build_model(SecretStr, alias="apiKey"), {"value": SECRET}),
        (build_model(SecretStr | None, validation_alias=AliasChoices("a", "b")), {"a": None, "b": SECRET}),
        (build_model(SecretStr, validation_alias=AliasPath("a", 1)), {"a": ["me", SECRET]}),
        (
            build_model(Json[build_model(str, json_schema_extra={"secret": True})]),
            {"value": '{"value": "a"}'},
        ),
        (build_model(str, json_schema_extra={"secret": True}), {"value": SECRET}),
        (build_model(str, json_schema_extra={"format": "password"}), {"value": SECRET}),
        (build_model(str, json_schema_extra=lambda schema: schema.update(secret=True)), {"value": SECRET}),
        (build_model(Annotated[str, WithJsonSchema({"writeOnly": True})]), {"value": SECRET}),
        (build_model(Json[list[MarkedText]]), {"value": json.dumps([SECRET])}),
        (build_model(CamelOptions), {"value": {"apiKey": SECRET}}),
        (build_model(Environment), {"value": {"key": SECRET}}),
        (build_model(Credentials), {"value": {"token": SECRET}}),
    ],
)
async def test_put_with_secret_is_refused_whether_valid_or_not(memory_store, fake_bucket, schema, members):
    for count in 1, "invalid":
        with pytest.raises(asyncret.SecretInContent) as raised:
            await put_json(memory_store.data(), {"count": count, **members}, schema)
        assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert fake_bucket.keys() == []


@pytest.mark.parametrize(
    "body",
    [
        b'{"token": "hunter2"',
        b'{"token": "hunter2", "token": null}',
        b'[{"token": "hunter2"}]',
        b'{"port": "x", "tokn": "hunter2"}',
        b'{"TOKEN": "hunter2"}',
        b"[" * 5000,
    ],
    ids=lambda body: body[:40].decode(),
)
async def test_put_with_misplaced_secret_is_refused(memory_store, body):
    with pytest.raises(asyncret.SecretInContent):
        await put_json(memory_store.data(), body, Login)


@pytest.mark.parametrize(
    ("schema", "document"),
    [
        (Login, {"port": 1}),
        (Login, {"token": None, "note": "undeclared"}),
        (list[Public | Private], [{"kind": "public", "value": "v"}]),
        (Login | str, "text"),
        (Environment, {"port": 1}),
    ],
)
async def test_put_of_valid_content_without_secret_stores_it_as_json(memory_store, schema, document):
    data = memory_store.data()
    assert (await put_json(data, document, schema, strict=True)).content_type == "application/json"
    assert json.loads(await data.get("x")) == document


@pytest.mark.parametrize(
    ("schema", "document", "expected_problem"),
    [
        (Login, {"port": SECRET}, "port: int_parsing"),
        (Anonymous, SECRET.encode(), "json_invalid"),
        (dict[str, int], {SECRET: SECRET}, "*: int_parsing"),
        (build_model(JsonValue), {"count": SECRET, "value": {"a": [1]}}, "count: int_parsing"),
        (Annotated[str, AfterValidator(reject_value)], SECRET, "value_error"),
        (Annotated[str, AfterValidator(raise_key_error)], SECRET, "a validator raised KeyError"),
    ],
)
async def test_put_of_invalid_content_warns_or_raises_without_quoting_it(
    memory_store, schema, document, expected_problem
):
    data = memory_store.data()
    with pytest.raises(asyncret.SchemaViolation) as raised:
        await put_json(data, document, schema, strict=True)
    with pytest.warns(asyncret.SchemaWarning) as warned:
        assert (await put_json(data, document, schema)).version == 1
    expected_message = f"the content of 'x' does not match its schema ({expected_problem})"
    assert str(raised.value) == str(warned[0].message) == expected_message
    assert raised.value.__context__ is None


@pytest.mark.parametrize("schema", [None, "Login", {"type": "object"}, 3, Anonymous(), list["Undefined"]])  # noqa: F821
async def test_strict_put_without_usable_schema_is_invalid(memory_store, schema):
    with pytest.raises(asyncret.InvalidInput, match=r"^(strict requires|schema:)"):
        await put_json(memory_store.data(), {}, schema, strict=True)


@pytest.mark.filterwarnings("ignore::UserWarning")  # pydantic's own, about mixing its versions
async def test_put_with_pydantic_v1_model_is_invalid(memory_store):
    from pydantic import v1

    model = v1.create_model("Model", token=(v1.SecretStr, ...))
    with pytest.raises(asyncret.InvalidInput, match=r"pydantic\.v1"):
        await put_json(memory_store.data(), {"token": SECRET}, model)


def test_data_put_with_schema_warns_rejects_and_refuses_secrets(tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    file = tmp_path / "file"
    put = ("data", "put", target, "x", file, "--owner", "o", "--schema")
    file.write_text('{"port": "x"}')
    assert "warning: the content" in cli.run(*put, f"{__name__}:Login").stderr
    cli.run(*put, f"{__name__}:Login", "--strict", expect=2)
    assert "cannot import" in cli.run(*put, f"{__name__}:Missing", expect=2).stderr
    file.write_text(json.dumps({"token": SECRET}))
    schema_file = tmp_path / "json.py"  # the name of a module that is already imported
    schema_file.write_text(
        "import pydantic\nclass Model(pydantic.BaseModel):\n    token: 'pydantic.SecretStr'"
    )
    assert "has a secret in token" in cli.run(*put, f"{schema_file}:Model", expect=2).stderr
