// Joins a server with mineflayer, then serves the wire protocol to one client on loopback.
const { requestSignIn, fail, config, report } = require('./parent')
const { once } = require('events')
const { createServer } = require('net')
const { createInterface } = require('readline')

// mineflayer polls the clock every 50 ms, which drifts, so it sometimes runs zero or two ticks.
// Polling more often gives each step exactly one.
const nativeSetInterval = setInterval
global.setInterval = (run, ms, ...rest) => nativeSetInterval(run, run.name === 'doPhysics' ? 4 : ms, ...rest)

const mineflayer = require('mineflayer')
const { Game, OpError } = require('./game')

async function join ({ host, port, username, auth, cache, registry }) {
  const bot = mineflayer.createBot({
    host,
    port,
    username,
    auth,
    version: '1.20.1',
    profilesFolder: cache,
    onMsaCode: requestSignIn,
    respawn: false,
    hideErrors: true,
    maxCatchupTicks: 1,
    defaultChatPatterns: false
  })
  bot.on('kicked', reason => fail(`kicked: ${require('prismarine-chat')(bot.registry).fromNotch(reason)}`))
  bot.on('end', reason => fail(`disconnected: ${reason}`))
  // After joining, an unparsable packet is not fatal.
  bot.on('error', error => bot.entity || fail(error))
  await once(bot, 'inject_allowed')
  const game = new Game(bot, registry)
  await new Promise(resolve => bot.once('health', resolve))
  const corners = [[-8, -8], [-8, 8], [8, -8], [8, 8]]
  await game.waitUntil(() => corners.every(([x, z]) => bot.world.getColumnAt(bot.entity.position.offset(x, 0, z))), 200)
  await game.waitTicks(3) // let the player land
  return game
}

// Physics is local, so the player would keep moving after the server hangs. Servers send a packet every
// second. Count polls, not elapsed time, so that a stall of this process does not trigger the timeout.
function exitOnIdleTimeout (bot, idleTimeoutMs) {
  let idlePolls = 0
  bot._client.on('packet', () => { idlePolls = 0 })
  setInterval(() => ++idlePolls > 20 && fail(`the server has sent nothing for ${idleTimeoutMs / 1000} s`), idleTimeoutMs / 20)
}

function serve (socket, ops, token) {
  let authenticated = false
  socket.setNoDelay().on('error', () => {}).on('close', () => authenticated && process.exit())
  socket.on('data', () => authenticated || socket.bytesRead < 4096 || socket.destroy())
  createInterface({ input: socket }).on('error', () => {}).on('line', async line => {
    let request, reply
    try {
      request = JSON.parse(line)
      authenticated ||= request.token === token
    } catch {}
    if (!authenticated || !request) return socket.destroy()
    try {
      if (!Object.hasOwn(ops, request.op)) throw new OpError('unknown-op', `Unknown op ${request.op}.`)
      reply = { ok: true, ...await ops[request.op](request) }
    } catch (error) {
      reply = { ok: false, error: error.reason ?? 'failed', message: error.message }
    }
    socket.write(JSON.stringify({ ...reply, gen: Number.isInteger(request.gen) ? request.gen : null }) + '\n')
  })
}

config.then(async options => {
  const game = await join(options)
  exitOnIdleTimeout(game.bot, options.idleTimeoutMs)
  const queries = require('./query_operations')(game)
  const items = require('./items')(game)
  const ops = {
    ping: () => ({ mod: 'playgym-sidecar', ops: Object.keys(ops) }),
    ...queries,
    ...items,
    ...require('./action_operations')(game, queries, items)
  }
  const server = createServer(socket => serve(socket, ops, options.token))
  server.listen(0, '127.0.0.1', () => report({ port: server.address().port }))
})
