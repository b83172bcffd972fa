"""Stands in for Samsung's compiler. Its binary is the graph, for enn_runner.py to interpret."""


class EnnWrapper:
    def Init(self, options=b""):
        pass

    def SetOptions(self, options):
        pass

    def IsNodeSupportedByBackend(self):
        return False

    def Compile(self, graph):
        return b"<stand-in graph>" + graph + b"</stand-in graph>"

    def Destroy(self):
        pass
