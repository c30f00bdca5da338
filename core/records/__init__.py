"""What passes from step to step: an exchange, its call and turn, an agent, a finding."""
