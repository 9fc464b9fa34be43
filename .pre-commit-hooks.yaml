- id: covenant-validate
  name: covenant validate
  description: Report everything that is wrong with the contracts being committed.
  entry: covenant validate
  language: python
  files: (^|/)contracts/.*\.(ya?ml|json)$
  exclude: (^|/)consumers/

- id: covenant-diff
  name: covenant diff
  description: Refuse a change to the contracts that lacks its version bump or a tier 1 acknowledgement.
  entry: covenant diff
  args: ['HEAD:contracts', contracts, --fail-on, unapproved]
  language: python
  pass_filenames: false
  # A commit that only deletes a contract matches no file.
  always_run: true
