test('replay of real lifetimes', storage_test, args: '[data]', env: data_folder, suite: ['data', 'release-only'],
  timeout: 300)
