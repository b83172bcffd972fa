<?xml version="1.0" encoding="utf-8"?>
<testsuites name="etconform" tests="2" failures="1" errors="0" time="0.0">
<testsuite name="ops" tests="2" failures="1" errors="0" time="0.0" skipped="0">
<testcase name="test_ops[conv-u85]" classname="ops" time="0.0"><properties><property name="verdict" value="pass" /><property name="target" value="u85" /><property name="device" value="emulator" /><property name="device_kind" value="emulated" /><property name="seed" value="0" /><property name="attempts" value="1" /></properties></testcase>
<testcase name="test_ops[wrong-u85]" classname="ops" time="0.0"><properties><property name="verdict" value="mismatch" /><property name="target" value="u85" /><property name="device" value="emulator" /><property name="device_kind" value="emulated" /><property name="seed" value="0" /><property name="attempts" value="1" /></properties><failure message="mismatch: The message of a mismatch" type="mismatch">mismatch at stage compare: The message of a mismatch
Evidence: failures/ops-wrong-u85-emulator-874714b2/1
Repeat with: pytest 'suites/test_ops.py::test_ops[wrong-u85]' --seed=0</failure></testcase>
</testsuite>
</testsuites>
