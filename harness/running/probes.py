"""Runs a bundle's probed program, whose outputs are the results of the network's layers."""

from collections.abc import Sequence
from dataclasses import replace

from harness.core.values import Values
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Device
from harness.judging.bundle import Bundle, Reference
from harness.running.execution import execute_well_formed


def with_activations(probed: Bundle, output_sets: Sequence[Values]) -> Bundle:
    """Return a probed program's bundle, with `output_sets` stored as its activations."""
    sets = tuple(
        replace(given, references={**given.references, Reference.ACTIVATIONS: outputs})
        for given, outputs in zip(probed.sets, output_sets, strict=True)
    )
    return replace(probed, sets=sets)


class Prober:
    """Puts a device's own activations in a bundle, before its outputs get their verdict.

    This class runs the probed program that a saved bundle holds. Where the model is at hand, a
    subclass lowers that program and computes its references.

    Attributes:
        log: Why the latest probing failed, in the words of the tool or the device.
    """

    log = ""

    def probe(self, bundle: Bundle, device: Device, deadline: float, blames_layers: bool) -> Bundle:
        """Return `bundle` with the probes as `device` gives them, or itself if there are none.

        Args:
            bundle: The shipped program's, which has run.
            device: Where it ran.
            deadline: Seconds for each run of the probed program.
            blames_layers: Whether its outputs are wrong in a way that a layer could explain.

        Raises:
            Failure: An `infra_error` of the device, which is retried like any other.
        """
        # A TOSA graph gives the same activations on every machine.
        if bundle.probes is None or bundle.tosa_rule is not None:
            return bundle
        try:
            observed = execute_well_formed(bundle.probes.bundle, device, deadline)
        except Failure as failure:
            return self._not_run(bundle, failure)
        probed = with_activations(bundle.probes.bundle, observed)
        return replace(bundle, probes=replace(bundle.probes, bundle=probed))

    def _not_run(self, bundle: Bundle, failure: Failure) -> Bundle:
        if failure.verdict is Verdict.INFRA_ERROR:
            raise failure
        return self._unprobed(bundle, "the probed program did not run", failure)

    def _unprobed(self, bundle: Bundle, what: str, failure: Failure) -> Bundle:
        # The tool's own words stay out of the message, which a package may send out.
        self.log = f"\nProbing the layers: {what}.\n{failure.message}\n{failure.log}"
        return replace(bundle, probes=None, why_unprobed=f"{what} ({failure.verdict})")
