"""MLServer's custom runtime for a .tflite file."""

from litert_model import LiteRTModel
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class LiteRT(MLModel):
    async def load(self):
        self.model = LiteRTModel(self.settings.parameters.uri)
        return True

    async def predict(self, payload):
        output = self.model(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("output", output)])
