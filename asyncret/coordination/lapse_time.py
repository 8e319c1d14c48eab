"""Fitting `ObjectStore.get_lapse_time` to the server, before a record that depends on it is written."""

from asyncret.coordination.control_directory import ControlDirectory


async def calibrate_lapse_time(control: ControlDirectory) -> None:
    """Probe the signature lifetime of an unknown server, once. Without this, the longest is assumed."""
    if probing := control.files.capabilities.server_probing:
        await probing.probe_signature_lifetime("")
