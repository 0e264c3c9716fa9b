// Signs in to a Microsoft account as the sidecar does, for the launcher.
const { requestSignIn, config, report } = require('./parent')
const { Authflow } = require('prismarine-auth')

config.then(async ({ account, cache }) => {
  const flow = new Authflow(account, cache, undefined, requestSignIn)
  const { token, profile } = await flow.getMinecraftJavaToken({ fetchProfile: true })
  if (!profile?.id) throw new Error('the account has no Minecraft profile')
  report({ name: profile.name, uuid: profile.id, token })
})
