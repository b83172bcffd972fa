"""Stands in for the module that Samsung's builders describe a graph to. It writes JSON."""

import json


class OpParamWrapper:
    def __init__(self, key):
        self.key = key

    def SetScalarValue(self, value):
        self.value = value

    SetVectorValue = SetStringValue = SetScalarValue


class PyEnnOpWrapper:
    def __init__(self, name, kind, inputs, outputs):
        self.fields = {"kind": kind, "inputs": inputs, "outputs": outputs, "params": {}}

    def AddOpParam(self, param):
        self.fields["params"][param.key] = getattr(param, "value", None)


class PyEnnTensorWrapper:
    def __init__(self, name, shape, dtype, layout):
        self.fields = {"shape": shape, "dtype": dtype}

    def AddQuantizeParam(self, dtype, scales, zero_points):
        self.fields |= {"scales": scales, "zeros": zero_points}

    def AddData(self, array):
        self.fields["data"] = array.ravel().tolist()


class PyEnnGraphWrapper:
    def Init(self):
        self._graph = {"tensors": [], "operations": []}

    def DefineTensor(self, tensor):
        self._graph["tensors"].append(tensor.fields)
        return len(self._graph["tensors"]) - 1

    def DefineOpNode(self, operation):
        self._graph["operations"].append(operation.fields)

    def SetGraphInputTensors(self, numbers):
        self._graph["inputs"] = numbers

    def SetGraphOutputTensors(self, numbers):
        self._graph["outputs"] = numbers

    def FinishBuild(self):
        pass

    def Serialize(self):
        return json.dumps(self._graph).encode()
