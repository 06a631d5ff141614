"""Where the GPU's time goes: by use, by cause of idleness, by step and by stream."""
