"""`PydanticAIModel`. Only `model` may be imported without the package `pydantic_ai`."""
