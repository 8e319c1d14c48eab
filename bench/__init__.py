"""Times whole clean-up processes side by side, and checks what each leaves. See `python -m bench --help`."""
