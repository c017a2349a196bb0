# The cells run one after another in this process.
name: local
