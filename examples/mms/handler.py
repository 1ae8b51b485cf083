"""Serves a scikit-learn model in multi-model-server, as SageMaker's containers do."""

from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sagemaker_inference import decoder, encoder
from sagemaker_inference.default_handler_service import DefaultHandlerService
from sagemaker_inference.default_inference_handler import DefaultInferenceHandler
from sagemaker_inference.transformer import Transformer


class IrisHandler(DefaultInferenceHandler):
    def default_model_fn(self, model_dir: str, context: Any = None) -> Any:
        return joblib.load(Path(model_dir, "model.joblib"))

    def default_input_fn(self, data: Any, content_type: str, context: Any = None) -> np.ndarray:
        return np.atleast_2d(decoder.decode(data, content_type))

    def default_predict_fn(self, rows: np.ndarray, model: Any, context: Any = None) -> np.ndarray:
        return model.predict(rows)

    def default_output_fn(self, labels: np.ndarray, accept: str, context: Any = None) -> Any:
        return encoder.encode(labels, accept), accept


_SERVICE = DefaultHandlerService(Transformer(default_inference_handler=IrisHandler()))


def handle(requests: Any, context: Any) -> Any:
    """The server calls this once with no requests, to load the model."""
    if requests is None:
        return _SERVICE.initialize(context)
    return _SERVICE.handle(requests, context)
