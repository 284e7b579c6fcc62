"""The OpenAPI document. It is written here, since the bodies are not FastAPI models."""

from gradwire.server.openapi.document import openapi_document

__all__ = ["openapi_document"]
