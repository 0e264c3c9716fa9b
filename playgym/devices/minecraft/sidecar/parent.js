// IPC with the Python parent: config on stdin, reports on stdout. Exits when the parent does.
const { writeSync } = require('fs')
const { createInterface } = require('readline')

const report = message => writeSync(1, JSON.stringify(message) + '\n')
process.stdout.write = () => true // discard library output: only reports may reach the pipe

function fail (error) {
  try {
    report({ failed: String(error?.message || error?.code || error).slice(0, 500) })
  } finally {
    process.exit(1)
  }
}
process.on('uncaughtException', fail)

const lines = createInterface({ input: process.stdin }).on('close', () => process.exit())
const config = new Promise(resolve => lines.once('line', line => resolve(JSON.parse(line))))
// A fork of the parent keeps stdin open after the parent has exited.
const parentPid = process.ppid
setInterval(() => process.ppid === parentPid || process.exit(), 500)

const requestSignIn = code => report({ notice: `To sign in, open ${code.verification_uri} and enter ${code.user_code}` })

module.exports = { requestSignIn, fail, lines, config, report }
