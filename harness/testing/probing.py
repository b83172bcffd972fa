"""Lowers a case's probed program, and has each layer's references computed from its outputs."""

import logging
from dataclasses import replace

from harness.core.verdicts import Failure, Stage
from harness.interfaces.device import Device
from harness.judging.bundle import Bundle, Probes
from harness.judging.layers import activation_digest
from harness.judging.requirements import Requirements
from harness.judging.rules import QUANTIZED_16_CHAIN, QUANTIZED_CHAIN
from harness.lowering.probes import (
    ComputeLayerReferences,
    DescribeLayers,
    LowerProbed,
    ProbedProgram,
)
from harness.lowering.queries import GivenCalls
from harness.lowering.session import Session
from harness.lowering.stages import Answer, Step
from harness.running.execution import execute_well_formed
from harness.running.probes import Prober, with_activations

logger = logging.getLogger(__name__)

_CHAINS = (QUANTIZED_CHAIN.name, QUANTIZED_16_CHAIN.name)


class ModelProber(Prober):
    """Probes the layers of the model that `session` has lowered. It lowers the probes only once.

    Attributes:
        always: Whether the latest bundle is probed even if its outputs are right.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._program: ProbedProgram | Failure | None = None
        self._given: GivenCalls | None = None
        self.always = self._on_miss = False

    def prepare(
        self, bundle: Bundle, given: GivenCalls | None, requirements: Requirements, locates: bool
    ) -> Bundle:
        """Settle when the next bundle is probed, and return it as it is to be run.

        Args:
            bundle: The shipped program's, without probes.
            given: The calls that it is for, or None for the case's own.
            requirements: They say whether the case asks for its layers, or for a rule of its own.
            locates: Whether a mismatch is probed, to name its layer.
        """
        may_decide = bundle.by_layer
        wanted = bundle.is_deep if requirements.layers is None else requirements.layers
        if requirements.layers is False:
            bundle = replace(bundle, why_unprobed="they were turned off")
        elif requirements.layers and requirements.rule is None:
            rules = (
                replace(own, by_layer=own.by_layer or own.name in _CHAINS) for own in bundle.rules
            )
            bundle = replace(bundle, rules=tuple(rules))
        self.always = wanted and bundle.why_unprobed is None
        self._given = given
        self._on_miss = (locates or may_decide) and bundle.why_unprobed is None
        # A reason is worth a line in the result only where the layers were wanted.
        return bundle if wanted or may_decide else replace(bundle, why_unprobed=None)

    def probe(self, bundle: Bundle, device: Device, deadline: float, blames_layers: bool) -> Bundle:
        """Return `bundle` with probes whose references follow `device`. See `Prober.probe`."""
        self.log = ""
        if not (self.always or (self._on_miss and blames_layers)):
            return bundle
        logger.info("%s: probing the layers", bundle.provenance.id)
        if isinstance(program := self._lowered(), Failure):
            return self._unprobed(bundle, "the probed graph could not be lowered", program)
        try:
            return self._probed(bundle, program, device, deadline)
        except Failure as failure:
            if failure.stage is not Stage.REFERENCE:
                return self._not_run(bundle, failure)
            self._session.release_worker()
            return self._unprobed(bundle, "their references could not be computed", failure)

    def _query(self, step: Step[Answer]) -> Answer:
        try:
            return self._session.query_model(step)
        except Failure as failure:
            failure.stage = Stage.REFERENCE
            raise

    def _probed(
        self, bundle: Bundle, program: ProbedProgram, device: Device, deadline: float
    ) -> Bundle:
        layers, sets = self._query(DescribeLayers(self._given, program.interface))
        probed = Bundle(program.data, sets, (), bundle.provenance, data=program.data_files)
        if bundle.tosa_rule is not None:
            if program.tosa_device is None:
                return replace(bundle, why_unprobed="the back end cannot probe its TOSA graphs")
            device = program.tosa_device
        observed = execute_well_formed(probed, device, deadline)
        sets, rules = self._query(
            ComputeLayerReferences(self._given, program.interface, program.xnnpack_steps, observed)
        )
        probed = with_activations(replace(probed, sets=sets, rules=rules), observed)
        basis = tuple(tuple(map(activation_digest, values)) for values in observed)
        return replace(bundle, probes=Probes(probed, layers, basis))

    def _lowered(self) -> ProbedProgram | Failure:
        if self._program is None:
            try:
                step = LowerProbed(self._session.stages_from_export)
                self._program = self._session.query_model(step, cached=True)
            except Failure as failure:
                self._program = failure
                self._session.release_worker()
        return self._program
