"""How to run each kind of export, without sloth. A README quotes its recipe whole, and the check runs it."""
