"""Text to vectors. Each embedder loads its library when first used."""

from __future__ import annotations

import json
import os
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from footprint.errors import FootprintError, InvalidUsage
from footprint.threads import off_loop

from ..models.clients import LazyClient
from .extras import load
from .words import COMMON_WORDS, words

_TIMEOUT_SECONDS = 60


class EmbeddingFailed(FootprintError):
    """The embedder couldn't be reached, or its answer is unusable."""


@runtime_checkable
class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Stored with each vector. It must change whenever the vectors would."""

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Sequence[Sequence[float]]:
        """One vector per text. `query` is for models that embed questions and passages differently."""


class MockEmbedder:
    """Hashes words, so texts are close if they share some. For tests: it knows nothing of meaning."""

    name = "mock"

    def __init__(self, dimensions: int = 256) -> None:
        self._dimensions = dimensions

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> list[list[float]]:
        vectors = [[0.0] * self._dimensions for _ in texts]
        for vector, text in zip(vectors, texts, strict=True):
            for word in set(words(text)) - COMMON_WORDS:
                vector[zlib.crc32(word.encode()) % self._dimensions] += 1
        return vectors


class _LibraryEmbedder(ABC):
    """Blocking clients, run off the loop, since an async client is bound to the loop that first used it."""

    max_bytes = 8000
    """Longer text is embedded by its beginning. A token is at least a byte, so this fits 8,192 tokens."""

    def __init__(self, name: str, client: Any = None) -> None:
        self.name = name
        self._client = LazyClient(client)

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> list[list[float]]:
        # Services refuse empty text and lone surrogates.
        cut = [
            text.encode(errors="replace")[: self.max_bytes].decode(errors="ignore") or " " for text in texts
        ]
        try:
            vectors: list[list[float]] = await off_loop(
                lambda: self._embed(self._client.get(self._connect), cut, query)
            )
        except FootprintError:
            raise
        except Exception as error:
            raise EmbeddingFailed(f"The embedder {self.name} failed: {error}") from error
        return vectors

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _embed(self, client: Any, texts: list[str], query: bool) -> list[list[float]]: ...


class LocalEmbedder(_LibraryEmbedder):
    """Runs on the CPU with fastembed. `model` is any that it lists; `path` is a folder that holds it."""

    DEFAULT = "Xenova/all-MiniLM-L6-v2"
    _registering = threading.Lock()

    def __init__(
        self, model: str = DEFAULT, *, path: str | os.PathLike[str] | None = None, threads: int | None = None
    ) -> None:
        super().__init__(f"fastembed/{model}")
        self._model, self._path, self._threads = model, path and os.fspath(path), threads

    def _connect(self) -> Any:
        embedding = load("fastembed", "fastembed").TextEmbedding
        described = load("fastembed.common.model_description", "fastembed")
        with self._registering:
            known = {model["model"].lower() for model in embedding.list_supported_models()}
            if self.DEFAULT.lower() not in known:
                source = described.ModelSource(hf=self.DEFAULT)
                embedding.add_custom_model(self.DEFAULT, described.PoolingType.MEAN, True, source, dim=384)
        if self._model.lower() not in known | {self.DEFAULT.lower()}:
            raise InvalidUsage(
                f"fastembed has no {self._model!r}: see TextEmbedding.list_supported_models()."
            )
        return embedding(self._model, threads=self._threads, specific_model_path=self._path)

    def _embed(self, client: Any, texts: list[str], query: bool) -> list[list[float]]:
        return [vector.tolist() for vector in (client.query_embed if query else client.passage_embed)(texts)]


class OpenAIEmbedder(_LibraryEmbedder):
    """Also for compatible servers. `client` is an `openai.OpenAI`; by default it reads the environment."""

    _TEXTS_PER_REQUEST = 32  # a request holds 300,000 tokens

    def __init__(
        self, model: str = "text-embedding-3-small", *, dimensions: int | None = None, client: Any = None
    ) -> None:
        super().__init__(f"openai/{model}", client)
        self._options = {"model": model, **({"dimensions": dimensions} if dimensions else {})}

    def _connect(self) -> Any:
        return load("openai", "openai").OpenAI(timeout=_TIMEOUT_SECONDS)

    def _embed(self, client: Any, texts: list[str], query: bool) -> list[list[float]]:
        vectors = []
        for start in range(0, len(texts), self._TEXTS_PER_REQUEST):
            answer = client.embeddings.create(
                input=texts[start : start + self._TEXTS_PER_REQUEST], **self._options
            )
            vectors += [item.embedding for item in sorted(answer.data, key=lambda item: item.index)]
        return vectors


class OllamaEmbedder(_LibraryEmbedder):
    """`client` is an `ollama.Client`; by default it reads OLLAMA_HOST."""

    def __init__(self, model: str = "nomic-embed-text", *, client: Any = None) -> None:
        super().__init__(f"ollama/{model}", client)
        self._model = model

    def _connect(self) -> Any:
        return load("ollama", "ollama").Client(timeout=_TIMEOUT_SECONDS)

    def _embed(self, client: Any, texts: list[str], query: bool) -> list[list[float]]:
        return [list(vector) for vector in client.embed(self._model, texts).embeddings]


class BedrockEmbedder(_LibraryEmbedder):
    """Amazon Titan and Cohere models. `client` is a boto3 "bedrock-runtime" client."""

    _COHERE_TEXTS, _COHERE_CHARACTERS = 96, 2048

    def __init__(self, model: str = "amazon.titan-embed-text-v2:0", *, client: Any = None) -> None:
        if "titan-embed" not in model and "cohere.embed" not in model:
            raise InvalidUsage(f"BedrockEmbedder takes a Titan or Cohere embedding model, not {model!r}.")
        super().__init__(f"bedrock/{model}", client)
        self._model = model

    def _connect(self) -> Any:
        return load("boto3", "bedrock").Session().client("bedrock-runtime")

    def _embed(self, client: Any, texts: list[str], query: bool) -> list[list[float]]:
        def invoke(**body: object) -> Any:
            return json.load(client.invoke_model(modelId=self._model, body=json.dumps(body))["body"])

        if "titan-embed" in self._model:
            return [invoke(inputText=text)["embedding"] for text in texts]
        vectors, kind = [], "search_query" if query else "search_document"
        for start in range(0, len(texts), self._COHERE_TEXTS):
            batch = [text[: self._COHERE_CHARACTERS] for text in texts[start : start + self._COHERE_TEXTS]]
            vectors += invoke(texts=batch, input_type=kind, embedding_types=["float"])["embeddings"]["float"]
        return vectors


_BY_PREFIX = {
    "local": LocalEmbedder,
    "fastembed": LocalEmbedder,
    "openai": OpenAIEmbedder,
    "ollama": OllamaEmbedder,
    "bedrock": BedrockEmbedder,
}


def embedder_for(target: Embedder | str | None) -> Embedder | None:
    """From "mock", "local", "openai", "ollama" or "bedrock"; the last four may go on with "/<model>"."""
    if target is None or isinstance(target, Embedder):
        return target
    if target == "mock":
        return MockEmbedder()
    prefix, _, model = str(target).partition("/")
    if prefix not in _BY_PREFIX:
        raise InvalidUsage(f"{target!r:.80} is no Embedder, and names none of mock, {', '.join(_BY_PREFIX)}.")
    embedder: Embedder = _BY_PREFIX[prefix](*filter(None, [model]))
    return embedder
