"""Makes this process's CPU pass for an accelerator, in a JAX that has no CPU backend."""

import jax

from dtjax.runtime import hardware


def install(monkeypatch, memory=1 << 34):
    def without_cpu(listing):
        def devices(*arguments, backend=None, **keywords):
            if "cpu" in (backend, *arguments):
                raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
            return listing(*arguments, **keywords)

        return devices

    monkeypatch.setattr(hardware, "on_cpu", lambda: False)
    monkeypatch.setattr(hardware, "device_memory", lambda: memory)
    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, without_cpu(getattr(jax, name)))
