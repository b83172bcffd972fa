"""Certification packages, changed as a careless or a careful forger would."""

import hashlib
import json
import zipfile

from tests.support import ROOT

V1 = ROOT / "tests/formats/v1/certification"
# Made by the release that shipped list 1, like V1's. The attempts are from a standard-tier package.
LIST_1 = ROOT / "tests/formats/list1"


class Package(dict):
    """A package's files by name."""

    def __init__(self, path):
        with zipfile.ZipFile(path) as archive:
            super().__init__({name: archive.read(name) for name in archive.namelist()})
        self.manifest = json.loads(self["manifest.json"])
        self.results = [json.loads(line) for line in self["results.jsonl"].splitlines()]

    def result(self, case):
        (found,) = [result for result in self.results if result["case"] == case]
        return found

    def edit_bundle(self, case, edit):
        name = f"{self.result(case)['evidence']}/bundle.json"
        bundle = json.loads(self[name])
        edit(bundle)
        self[name] = json.dumps(bundle).encode()

    def change(self, case, name, edit):
        """Changes a file of an attempt, and its checksum in the bundle."""
        folder = self.result(case)["evidence"]
        old = self[f"{folder}/{name}"]
        new = self[f"{folder}/{name}"] = bytes(edit(old))
        bundle = json.loads(self[f"{folder}/bundle.json"])
        *place, number, index = name.removesuffix(".bin").split("/")
        if place != ["outputs"]:
            files = bundle["sets"][int(number)]
            for key in place:
                files = files[key]
            files[int(index)]["sha256"] = hashlib.sha256(new).hexdigest()
            self[f"{folder}/bundle.json"] = json.dumps(bundle).encode()

    def replace_program(self, case, program):
        """Replaces an attempt's .pte, with all that its bundle and its result record of it."""
        result, sha256 = self.result(case), hashlib.sha256(program).hexdigest()
        self[f"{result['evidence']}/program.pte"] = program
        self.edit_bundle(case, lambda bundle: bundle.update(program_sha256=sha256))
        result.update(program_sha256=sha256, program_bytes=len(program))

    def program(self, case):
        return self[f"{self.result(case)['evidence']}/program.pte"]

    def reseal(self, *, unsign=True):
        """Writes the manifest and the results back, and makes the checksums fit."""
        if unsign:
            self.manifest["signed"] = False
            self.pop("SHA256SUMS.sig", None)
        self["manifest.json"] = json.dumps(self.manifest).encode()
        self["results.jsonl"] = "".join(
            json.dumps(result) + "\n" for result in self.results
        ).encode()
        return self.checksum()

    def checksum(self):
        self["SHA256SUMS"] = "".join(
            f"{hashlib.sha256(data).hexdigest()}  {name}\n"
            for name, data in self.items()
            if not name.startswith("SHA256SUMS")
        ).encode()
        return self

    def save(self, path):
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in self.items():
                archive.writestr(name, data)
        return path
