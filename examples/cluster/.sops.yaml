# The recipient is the throwaway key in example-age-key.txt. Use your own.
creation_rules:
  - path_regex: \.sops\.yaml$
    encrypted_regex: ^password$
    age: age1dzsuxzmzgaw7dlh7a67j9c8et7j52rq30gcvw2hjmqkklgdhvy2qq6esc3
stores:
  yaml:
    indent: 2
