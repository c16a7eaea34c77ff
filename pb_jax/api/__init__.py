"""The jobs behind the command, on files or arrays. `pb_jax` exports them."""
