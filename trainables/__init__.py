"""Classification: models, attacks, methods and the jobs that run them."""
