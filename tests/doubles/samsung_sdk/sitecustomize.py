"""With this folder on PYTHONPATH, the stand-in modules are where Samsung's build puts its own."""

from pathlib import Path

import executorch.backends

executorch.backends.__path__.append(str(Path(__file__).parent))
