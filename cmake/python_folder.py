"""Print the folder below a prefix in which this Python looks for packages, or else the usual one there."""

import os
import site
import sys

prefix = os.path.join(os.path.abspath(sys.argv[1]), "")
known = [*site.getsitepackages(), site.getusersitepackages()]
below = [os.path.relpath(folder, prefix) for folder in known if folder.startswith(os.path.join(prefix, "lib", ""))]
print(below[0] if below else f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages")
