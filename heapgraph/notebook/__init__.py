"""IPython and Jupyter. Nothing here imports IPython until the extension is loaded."""
