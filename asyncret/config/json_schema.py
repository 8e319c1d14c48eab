"""The JSON Schema of the configuration, for editors. Loading a file checks more than it can express."""

from typing import Any

from asyncret.config.config_file import ConfigFile
from asyncret.config.policy_options import KEEP_BEST_TEXT_PATTERN
from asyncret.core.model import DATA_CLASSES
from asyncret.layouts.registry import BUILT_IN_LAYOUTS


def build_config_schema() -> dict[str, Any]:
    schema = ConfigFile.model_json_schema()
    rule_properties = schema["$defs"]["RuleSpec"]["properties"]
    rule_properties["layout"]["examples"] = list(BUILT_IN_LAYOUTS)
    rule_properties["data_class"] = {"enum": list(DATA_CLASSES)}
    for properties in schema["properties"], rule_properties:
        properties["max_age"]["examples"] = ["30d", "keep"]
        properties["keep_best"]["anyOf"].append(
            {"type": "string", "pattern": f"^{KEEP_BEST_TEXT_PATTERN.pattern}$"}
        )
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Configuration"}
