from gradwire.client.asynchronous import AsyncClient as AsyncClient
from gradwire.client.bridges import to_jax as to_jax
from gradwire.client.bridges import to_torch as to_torch
from gradwire.client.errors import AccessError as AccessError
from gradwire.client.errors import ConflictError as ConflictError
from gradwire.client.errors import Error as Error
from gradwire.client.errors import LimitError as LimitError
from gradwire.client.errors import NotFoundError as NotFoundError
from gradwire.client.errors import RequestError as RequestError
from gradwire.client.errors import ServerError as ServerError
from gradwire.client.errors import UnavailableError as UnavailableError
from gradwire.client.function import Function as Function
from gradwire.client.local import Local as Local
from gradwire.client.scipy_bridge import to_scipy as to_scipy
from gradwire.client.sparse import SparseArray as SparseArray
from gradwire.client.synchronous import Client as Client
from gradwire.client.values import Result as Result
from gradwire.client.values import Spec as Spec
from gradwire.core.request import Ref as Ref
from gradwire.onnx.converting import from_onnx as from_onnx
from gradwire.server.app import create_app as create_app

__version__: str
