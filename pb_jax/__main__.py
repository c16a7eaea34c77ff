from pb_jax.cli import main

main()
