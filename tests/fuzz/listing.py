import json


def seeds():
    large = {"type": "file", "size": 9, "oid": "a" * 40, "lfs": {"oid": "b" * 64, "size": 9}}
    paths = "m-Q4_K_M.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf", "mmproj-F16.gguf", "é/1-of-2.gguf"
    entries = [large | {"path": path} for path in paths]
    entries += [{"type": "directory", "path": "Q8_0"}, {"path": "a", "size": 1, "oid": "c" * 40}]
    for tag in "", "q8_0", "F16":
        yield f"{tag}\n{json.dumps(entries)}".encode()
