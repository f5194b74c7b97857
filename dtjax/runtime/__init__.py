"""The only code that knows the hardware: devices, cores, memory, hosts and compiler options."""
